"""report.html: a run at a glance, in one file with no scripts and no links to other files."""
