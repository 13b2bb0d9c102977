"""Chooses about so many clips to keep from training, together with what is too like them to be trained on."""

import collections
import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from vft.common.grouping import grouped
from vft_trainer.data.appearance import Lookalikes
from vft_trainer.data.example import Example
from vft_trainer.data.spans import Stretches, span_of
from vft_trainer.runtime.hashing import seed_for

_MOST_SETBACKS = 200
"""A search gives up after so many candidates with too many near-duplicates, as each costs a pass over all."""


class HoldoutChoice:
    """Examples are known by their places. A clip that is withheld without being asked for is *excess*."""

    def __init__(self, examples: Sequence[Example], lookalikes: Lookalikes, count: int) -> None:
        self._examples = examples
        self._lookalikes = lookalikes
        self._count = count
        self.chosen: set[int] = set()
        """The examples on which the loss may be measured."""
        self.withheld: set[int] = set()
        """The chosen examples and their near-duplicates, none of which is trained on."""
        self._withheld_clips: set[Hashable] = set()
        self._lacking = count
        self._trained_by_set = collections.Counter(example.set_index for example in examples)
        self._groups = grouped(range(len(examples)), lambda place: examples[place].group)
        self._choose()

    def overlapping(self, fps: float) -> Iterator[int]:
        """The windows that share frames with a chosen one."""
        chosen = [self._examples[place] for place in self.chosen]
        stretches = Stretches((example.group, span_of(example, fps)) for example in chosen)
        for group in {example.group for example in chosen}:
            for place in self._groups[group]:
                if stretches.touch(group, span_of(self._examples[place], fps)):
                    yield place

    def _choose(self) -> None:
        clips: dict[int, set[tuple[str, float]]] = collections.defaultdict(set)
        for example in self._examples:
            clips[example.set_index].add(_clip(example))
        sets = [collections.Counter(group for group, _ in own) for own in clips.values()]
        totals = [sizes.total() for sizes in sets]
        # A whole video gives a truer loss than the end of one, which is worth a little more excess.
        generous = max(self._count, 2, min(sum(totals) // 5, 5), min(sum(totals) // 20, 50))
        for number, sizes in enumerate(sets):  # Each set gives its share, so that each has a loss of its own.
            lacking = self._lacking
            share = round(lacking * totals[number] / sum(totals[number:]))
            leaving_one_for_each_later_set = lacking - (len(sets) - number - 1)
            wanted = min(max(min(share, leaving_one_for_each_later_set), 1), lacking)
            for most_excess in (self._count, generous):
                self._take_groups(sizes, wanted - (lacking - self._lacking), most_excess)
            if self._lacking == lacking and len(sizes) > 1 and len(sets) > 1:
                self._take_windows(sizes, wanted)
        for most_excess, sizes in itertools.product((self._count, generous), sets):
            self._take_groups(sizes, self._lacking, most_excess)
        self._take_windows(self._groups, self._lacking)

    def _take_groups(self, sizes: Mapping[str, int], wanted: int, most_excess: int) -> None:
        """Takes the largest groups until one is enough, and then the smallest such.

        It passes over a group that would bring too much excess, by its size or by its near-duplicates.
        """
        order = sorted(sizes, key=lambda group: (-sizes[group], rank(group))) if wanted > 0 else []
        setbacks = 0

        def with_copies(group: str) -> set[int] | None:
            nonlocal setbacks
            places = self._groups[group]
            room = self._room(min(sizes[group], wanted), most_excess)
            if sizes[group] > room or places[0] in self.chosen:
                return None
            found = self._with_all_copies(places, room)
            setbacks += found is None and any(self._examples[place].duplicates for place in places)
            return found

        for largest in order:
            if wanted <= 0 or setbacks > _MOST_SETBACKS:
                return
            if (withheld := with_copies(largest)) is None:
                continue
            group = largest
            enough = (other for other in order if wanted <= sizes[other] < sizes[largest])
            for smaller in sorted(enough, key=sizes.__getitem__) if sizes[largest] > wanted else ():
                if setbacks <= _MOST_SETBACKS and (fewer := with_copies(smaller)) is not None:
                    group, withheld = smaller, fewer
                    break
            self._take(self._groups[group], withheld, min(sizes[group], self._lacking))
            wanted -= sizes[group]

    def _take_windows(self, groups: Iterable[str], wanted: int) -> None:
        """Takes the last windows of the longest videos, where no whole group will do."""
        if wanted <= 0:
            return
        goal = self._lacking - wanted
        copied: list[list[int]] = []
        for window in self._windows_from_the_end(groups):
            if self._lacking <= goal or len(copied) > _MOST_SETBACKS + wanted:
                break
            if (withheld := self._with_all_copies(window, self._room(1, self._count))) is not None:
                self._take(window, withheld, 1)
            else:
                copied.append(window)
        # In a slow pan each window is like the next, so copies of copies reach far. The chain is then cut:
        # only a window's own near-duplicates are withheld with it.
        for window in sorted(copied if self._lacking > goal else [], key=self._count_own_copies):
            withheld = self._with_own_copies(window)
            has_a_loss = self._lacking < goal + wanted
            fits = len(self._new_clips(withheld)) <= max(self._room(1, self._count), 1)
            if self._lacking > goal and (fits or not has_a_loss) and self._leaves_each_set_some(withheld):
                self._take(window, withheld, 1)

    def _windows_from_the_end(self, groups: Iterable[str]) -> Iterator[list[int]]:
        """Each window that is not chosen yet, with its places in all sets."""
        for group in sorted(groups, key=lambda group: (-len(self._groups[group]), rank(group))):
            places = (place for place in self._groups[group] if place not in self.chosen)
            by_start = grouped(places, lambda place: self._examples[place].target.start)
            yield from (by_start[start] for start in sorted(by_start, reverse=True))

    def _room(self, asked: int, most_excess: int) -> int:
        """How many more clips may be withheld, for the sake of so many that are asked for."""
        excess = max(len(self._withheld_clips) - (self._count - self._lacking), 0)
        return asked + max(most_excess - excess, 0)

    def _with_all_copies(self, places: Iterable[int], room: int) -> set[int] | None:
        """With their near-duplicates, and those of these in turn. None if that is too many."""
        found = set(places)
        clips = self._new_clips(found)
        unsearched = list(found)
        while unsearched and len(clips) <= room:
            for copy in self._lookalikes.of(unsearched.pop()):
                if copy not in found and len(clips) <= room:
                    found.add(copy)
                    unsearched.append(copy)
                    clips |= self._new_clips([copy])
        return found if len(clips) <= room and self._leaves_each_set_some(found) else None

    def _with_own_copies(self, places: Collection[int]) -> set[int]:
        return set(places).union(*map(self._lookalikes.of, places))

    def _count_own_copies(self, places: Collection[int]) -> int:
        return len(self._with_own_copies(places))

    def _new_clips(self, places: Iterable[int]) -> set[Hashable]:
        return {
            clip for place in places if (clip := _clip(self._examples[place])) not in self._withheld_clips
        }

    def _by_set(self, places: set[int]) -> collections.Counter[int]:
        """How many of these each set would stop training on."""
        return collections.Counter(self._examples[place].set_index for place in places - self.withheld)

    def _leaves_each_set_some(self, places: set[int]) -> bool:
        return all(lost < self._trained_by_set[index] for index, lost in self._by_set(places).items())

    def _take(self, chosen: Iterable[int], withheld: set[int], asked: int) -> None:
        self._trained_by_set -= self._by_set(withheld)
        self._withheld_clips |= self._new_clips(withheld)
        self.chosen.update(chosen)
        self.withheld |= withheld
        self._lacking -= asked


def rank(name: str) -> int:
    """A fixed order that has nothing to do with the alphabet's."""
    return seed_for("holdout", name)


def _clip(example: Example) -> tuple[str, float]:
    """Copies of a clip count once, and so do its random windows."""
    number = example.random_window_of
    return example.group, example.target.start if number is None else -1 - number
