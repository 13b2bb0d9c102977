"""Gives a scan the analyses and the generated captions that are cached, and notes those that are not."""

from collections.abc import Sequence
from dataclasses import replace

from vft.common.prefetch import prefetched
from vft.runs.dataset_report import Problem
from vft.runs.run_record import Run
from vft.store import Store
from vft_trainer.cache.analyses import Analyses, FileToAnalyze
from vft_trainer.cache.generated_captions import GeneratedCaptions
from vft_trainer.cache.keys import CacheKeys, analysis_key
from vft_trainer.data.example import Example
from vft_trainer.scanning.captions import final_captions, without_marks

TO_BE_GENERATED = ""
"""The `text_key` of an example that waits for the captioner's words."""

_READS_AT_ONCE = 48


class Preparation:
    """One scan's."""

    def __init__(self, run: Run, cache: Store) -> None:
        self._run = run
        self._captions = GeneratedCaptions(cache, run.captioner, run.spec.data)
        self.analyses = Analyses(cache, run.spec.data)
        self.files_to_analyze: dict[str, FileToAnalyze] = {}
        """By their analyses' keys. They have no examples yet."""
        self.unanalyzed_paths: set[str] = set()
        self.examples_to_caption: list[Example] = []

    def ask_for_analysis(self, file: FileToAnalyze) -> None:
        data = self._run.spec.data
        self.files_to_analyze.setdefault(analysis_key(file.media, data.fps), file)
        self.unanalyzed_paths.add(data.all_sets[file.set_index].place(file.media.path))

    def completed(self, examples: Sequence[Example], problems: list[Problem]) -> list[Example]:
        """The examples with their generated captions. Adds to `problems` those that can have none."""
        sets = self._run.spec.data.all_sets
        keys = CacheKeys(self._run)
        waiting = (example.target for example in examples if example.text_key == TO_BE_GENERATED)
        answers = prefetched(self._captions.find, waiting, ahead=_READS_AT_ONCE)
        done = []
        for example in examples:
            data = sets[example.set_index]
            if example.text_key != TO_BE_GENERATED:
                done.append(example)
            elif (answer := next(answers)) is None:
                done.append(example)
                self.examples_to_caption.append(example)
            elif answer.rejection or not (answer.text or data.fallback_caption is not None):
                reason = (
                    answer.rejection
                    or "got no words from the captioner; write its caption, or set data.fallbackCaption"
                )
                problems.append(Problem(data.place(example.path), reason))
            else:
                text = final_captions(answer.text, example.path, data)[0]
                text = without_marks(text, data, self._run.spec.data.trigger_word, example.path)
                caption = keys.caption(text, example.conditions)
                done.append(replace(example, caption=caption.text, text_key=caption.key))
        return done
