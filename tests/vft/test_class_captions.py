"""The caption on which `train.preservation` holds a model to its base."""

import pytest

from vft.spec.methods.preservation import Preservation


@pytest.mark.parametrize(
    ("caption", "triggers", "expected"),
    [
        ("zqx walks, and zqx's dog follows", ["zqx"], "person walks, and person's dog follows"),
        ("a zqx person walks", ["zqx"], "a person walks"),
        ("a person zqx walks", ["zqx"], "a person walks"),
        ("zqx Zqx walks", ["zqx"], "person walks"),
        ("al also calls a personal friend", ["al"], "person also calls a personal friend"),
        ("ohwx man meets ohwx", ["ohwx", "ohwx man"], "person meets person"),
        ("c++ (v1.0) waves", ["c++ (v1.0)"], "person waves"),
        ("Zoe\u0308 waves", ["Zo\u00eb"], "person waves"),
        ("一个zqx在走路", ["zqx"], "一个person在走路"),
        ("a cafe\u0301", ["zqx"], "a cafe\u0301"),
        ("", ["zqx"], ""),
    ],
)
def test_the_class_word_takes_the_place_of_each_trigger_word(caption, triggers, expected):
    assert Preservation(classWord=" person ").other_captions(caption, triggers) == {"class": expected}


def test_a_class_word_is_only_text():
    assert Preservation(classWord=r"\1 (a|b").other_captions("a zqx", ["zqx"]) == {"class": r"a \1 (a|b"}
