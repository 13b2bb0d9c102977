"""A job on its way into a file, with what `vft init` has to say about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vft.common.grouping import grouped
from vft.spec import Spec


@dataclass(frozen=True)
class Origin:
    """The file of another trainer from which a job was made."""

    trainer: str
    file: str
    reads_subfolders: bool
    """Whether that trainer looks for clips in the folders below a dataset's own."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The name of each setting that was not carried over, with the reason. A value may be a secret."""


@dataclass(frozen=True)
class Draft:
    spec: Spec
    has_own_length: bool = False
    """Whether the user has chosen the steps or epochs. If not, the steps only stand in."""
    origin: Origin | None = None
    notes: tuple[str, ...] = ()
    """Sentences on what was chosen for the user, or works differently here."""

    def remarks(self) -> dict[str, list[str]]:
        """The paragraphs that are printed and that head the job file, under their headings."""
        remarks = {"Worth knowing": list(dict.fromkeys(self.notes))}
        if origin := self.origin:
            by_reason = grouped(origin.left_out, origin.left_out.__getitem__)
            remarks[f"Not carried over from {origin.file} ({origin.trainer})"] = [
                f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()
            ]
        return {heading: paragraphs for heading, paragraphs in remarks.items() if paragraphs}
