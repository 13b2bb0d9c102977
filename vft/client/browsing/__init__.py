"""What the screens of `vft ui` show and save. These modules are no part of the public Python interface."""
