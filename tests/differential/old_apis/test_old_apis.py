"""Replays what the real frameworks' Python APIs answered."""

import pytest

from differential.old_apis import INTERPRETERS, comparison


@pytest.mark.parametrize("module", INTERPRETERS)
def test_every_case_gives_what_was_recorded(module):
    wanted, got = comparison.recorded(module), comparison.ours(module)
    assert got.keys() == wanted.keys()
    assert {case: got[case] for case in wanted if not comparison.agree(got[case], wanted[case])} == {}
