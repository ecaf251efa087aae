"""Picks the best of a training run's checkpoints, and says so in one sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.results.scoring import CheckpointScores, RunScores

from .verdict import is_same_loss


def judge_run(scores: RunScores, findings_by_path: Mapping[str, Sequence[Finding]]) -> RunScores:
    """Return the scores with their best checkpoint, their verdict and their findings.

    Of the checkpoints' own findings, only those of the one with the lowest loss are added, since they mostly repeat.
    """
    base_nll = scores.base.nll
    assert base_nll is not None
    findings = [*scores.findings, *_skipped_findings(scores)]
    nll_of = {each: each.nll for each in scores.checkpoints if each.nll is not None}
    is_complete = len(scores.checkpoints) == scores.checkpoint_count
    so_far = "" if is_complete else f" so far ({len(scores.checkpoints):,} of {scores.checkpoint_count:,})"
    best = None
    if not nll_of:
        verdict = f"No checkpoint could be scored{so_far}."
        if not scores.checkpoints:
            verdict = f"The base model's loss is {base_nll:.4f}, and no checkpoint has been scored yet."
    else:
        lowest = min(nll_of, key=nll_of.__getitem__)
        findings += findings_by_path.get(lowest.path, ())
        if all(is_same_loss(nll, base_nll) for nll in nll_of.values()):
            verdict = f"No checkpoint{so_far} has any effect: the loss is always the base model's, {base_nll:.4f}."
            remedy = "Run `weighbridge check` on the adapter, with --base."
            findings.append(Finding("error", Code.ADAPTER_NO_EFFECT, None, verdict, remedy))
        elif nll_of[lowest] > base_nll or is_same_loss(nll_of[lowest], base_nll):
            verdict = (
                f"No checkpoint{so_far} beats the base model, whose loss is {base_nll:.4f}; the closest is "
                f"{_in_sentence(lowest)}, with {lowest.nll:.4f}."
            )
        else:
            best = lowest
            verdict = (
                f"The best{so_far} is {_in_sentence(best)}, with a loss of {best.nll:.4f} against the base model's "
                f"{base_nll:.4f}{_what_followed(best, nll_of)}."
            )
    return replace(scores, best=best, verdict=verdict, findings=worst_first(findings))


def _in_sentence(checkpoint: CheckpointScores) -> str:
    return f"the {checkpoint.name}" if checkpoint.step is None else checkpoint.name


def _what_followed(best: CheckpointScores, nll_of: Mapping[CheckpointScores, float]) -> str:
    """Return the end of the verdict, which says whether the checkpoints after the best one got worse."""
    later = list(nll_of.values())[list(nll_of).index(best) + 1 :]
    worse = [nll for nll in later if not is_same_loss(nll, nll_of[best])]
    return f"; later ones got worse, up to {max(worse):.4f}" if worse else ""


def _skipped_findings(scores: RunScores) -> list[Finding]:
    """Return a finding for each skipped checkpoint. They are errors only if that is all of the run's checkpoints."""
    skipped = [(each, each.skipped) for each in scores.checkpoints if each.skipped]
    return [
        Finding(
            "error" if len(skipped) == scores.checkpoint_count else "warning",
            Code.CHECKPOINTS_UNSOUND,
            checkpoint.name,
            f"Skipped {_in_sentence(checkpoint)}: {reason.message}",
            "Run `weighbridge check` on a skipped checkpoint for the cause and the remedy.",
        )
        for checkpoint, reason in skipped
    ]
