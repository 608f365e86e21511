import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.corrected_rate import coverage, systems_in
from nofluke.analysis.calibration import JudgedRow, in_proportion, ranked, winner_of
from nofluke.formats.cells import as_cell, from_cell, is_saved_form
from nofluke.stats.agreement import Agreement, Split, corrected_rate, sign_test

COUNTS = st.integers(0, 60)


def test_kappa_and_the_sign_test_give_the_textbook_values():
    assert Agreement(20, 5, 10, 15).kappa == pytest.approx(0.4)
    assert Agreement(9, 0, 0, 0).kappa is None
    assert [sign_test(9, 1), sign_test(3, 3), sign_test(0, 0)] == pytest.approx([22 / 1024, 1, 1])


@settings(max_examples=40)
@given(st.tuples(COUNTS, COUNTS, COUNTS, COUNTS).filter(any), COUNTS, COUNTS)
def test_with_every_trial_labelled_the_corrected_rate_is_that_of_the_labels(cells, passes, fails):
    table = Agreement(*cells)

    found = corrected_rate(Split(sum(cells[:2]), sum(cells[2:])), table, Split(passes, fails))

    assert found.rate == pytest.approx((table.good + passes) / (sum(table) + passes + fails))
    assert 0 <= found.low <= found.rate <= found.high + 1e-12 and found.low < found.high <= 1


@settings(max_examples=40)
@given(COUNTS, COUNTS, st.integers(1, 130))
def test_a_sample_is_in_proportion_and_repeats_nothing(passes, failures, count):
    chosen = in_proportion(range(passes), range(-failures, 0), count)

    assert len(set(chosen)) == len(chosen) == min(count, passes + failures)
    due = len(chosen) * failures / max(1, passes + failures)
    assert abs(sum(each < 0 for each in chosen) - due) < 1


def test_missing_verdicts_make_no_winner_of_either_judge():
    def rows(verdicts):
        return [JudgedRow(n, None, None, True, said) for n, said in enumerate(verdicts)]

    variants = ranked(
        {"shy": rows([True] * 5 + [None] * 15), "bold": rows([True] * 18 + [False] * 2)}
    )

    assert (variants[0].name, winner_of(variants)) == ("bold", None)


@settings(max_examples=60)
@given(st.text("=+-@'\t\n 01/.,eMarx", max_size=8))
def test_a_cell_is_never_a_formula_and_reads_back_as_its_text(text):
    cell = as_cell(text)

    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert from_cell(cell) == text and is_saved_form(from_cell(cell), text)


def test_the_corrected_interval_covers_real_labels(shared_data):
    found = [
        coverage(rows, 50, runs=20, seed=1) for rows in systems_in(shared_data / "labels").values()
    ]

    assert len(found) == 34
    assert sum(each.covered for each in found) / len(found) > 0.92
