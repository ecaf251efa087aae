from weighbridge.app.state.comparison import Comparison
from weighbridge.app.storage.saved_results import SavedResults

A, B, C = map(SavedResults, "abc")


def test_overlays_of_one_name_are_numbered_and_a_repeat_is_ignored():
    comparison = Comparison()
    for results in (A, B, C, B):
        comparison.open("x", results)
    assert (comparison.shown, comparison.overlays) == (A, {"x": B, "x (2)": C})


def test_opened_results_become_an_overlay_of_new_ones_until_they_are_restored():
    comparison = Comparison()
    comparison.open("before", A)
    comparison.show_measured(B, is_first=True)
    comparison.show_measured(C, is_first=False)
    assert (comparison.shown, comparison.name, comparison.overlays) == (C, "", {"before": A})
    assert comparison.restore_previous()
    assert (comparison.shown, comparison.name, comparison.overlays) == (A, "before", {})
    assert not comparison.restore_previous()


def test_clearing_removes_the_overlays_first_and_then_the_main_results():
    comparison = Comparison()
    comparison.open("a", A)
    comparison.open("b", B)
    comparison.clear()
    assert (comparison.shown, comparison.overlays) == (A, {})
    comparison.clear()
    assert (comparison.shown, comparison.name) == (None, "")
