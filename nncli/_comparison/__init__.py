"""Runs two models, or one under two settings, and finds the first layer where they differ.

An error spreads to every later tensor, so its size alone does not show its cause. Each paired layer
is therefore run again on the baseline's inputs, which gives the error that it makes by itself. That
error is judged against what the narrowest dtype on either side explains.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from math import inf
from typing import Any

from .._card.ports import is_equalized
from ..runtime.network import Array, InputError, Source
from .difference import (
    Allowance,
    Difference,
    measure,
    saturation,
    step_of,
    tolerance_of,
    without_padding,
)
from .feeds import translate
from .pairing import Pair, Pairing, are_numbers, best_layout, pair_outputs
from .points import Point
from .sides import Observed, Side
from .tokens import TokenAgreement, compare_tokens, own_text

__all__ = ["ComparedPair", "Comparison", "Side", "Verdict", "compare", "own_text", "translate"]


class Verdict(Enum):
    EQUAL = "equal"
    NOISE = "noise"
    # The error is beyond the tolerance, but the layer did not make it.
    INHERITED = "inherited"
    DAMAGE = "damage"
    # The error is beyond the tolerance, but the sides drew different random numbers.
    RANDOM = "random"


@dataclass
class ComparedPair:
    """A compared pair is a tensor, its counterpart in the baseline, and their difference.

    `sources` are the operators since the previous pairs, with the main one first.
    """

    point: Point
    baseline: Point
    paired_by: str
    sources: list[Source]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # The baseline's comes first.
    total: Difference
    own: Difference | None
    verdict: Verdict
    tolerance: float
    # For a damaged tensor, this is the error that comes of values beyond its quantization range.
    saturation: float = 0.0

    @property
    def layer(self) -> Source:
        return self.sources[0] if self.sources else Source(self.point.name, "")


@dataclass
class Comparison:
    tolerance: float
    layers: list[ComparedPair]
    outputs: list[ComparedPair]
    # The baseline's names come first, and then those of the model under test.
    unpaired: tuple[list[str], list[str]]
    # These are each side's outputs, under the baseline's names and in its layouts.
    values: tuple[dict[str, Array], dict[str, Array]]
    tokens: TokenAgreement | None = None

    @property
    def divergence(self) -> ComparedPair | None:
        """Return the first damaged layer, or else where an output's error grew too large."""
        damaged = [row for row in self.layers if row.verdict is Verdict.DAMAGE]
        wrong = [row for row in self.outputs if row.verdict is Verdict.DAMAGE]
        grown = [row for row in self.layers if wrong and row.verdict is Verdict.INHERITED]
        return next(iter(damaged + grown + wrong), None)


@dataclass(frozen=True)
class _Judge:
    tolerance: float
    # If the user has set the tolerance, no quantization step excuses an error.
    is_strict: bool
    # If some tokens are padding, this marks the others.
    is_real: Array | None

    def measure(self, truth: Array, value: Array, point: Point) -> Difference:
        truth, value = (without_padding(array, self.is_real) for array in (truth, value))
        return measure(truth, value, point.meaning)

    def allowance(self, baseline: Point, tested: Point) -> Allowance:
        same = baseline.encoding == tested.encoding
        if self.is_strict:
            return Allowance(self.tolerance, 0.0, same, False)
        encodings = [] if same else list(filter(None, [baseline.encoding, tested.encoding]))
        tolerance = max(self.tolerance, tolerance_of({e.dtype.name for e in encodings}))
        step = max(step_of(baseline.encoding), step_of(tested.encoding))
        return Allowance(tolerance, step, same, tested.meaning.is_probability)


def compare(
    baseline: Side,
    tested: Side,
    feeds: Mapping[str, Any],
    tolerance: float | None = None,
    is_real: Array | None = None,
) -> Comparison:
    """Compare two sides on the baseline's `feeds`.

    If `is_real` is given, only the tokens that it marks count, and the rest are padding.
    """
    tested_feeds, origins = translate(feeds, baseline.model, tested.model)
    # Watching inside a fused layer takes it apart, and then it is not what is being tested.
    same_file = baseline.path == tested.path
    expected = baseline.observe(feeds, whole_layers=same_file)
    found = tested.observe(tested_feeds, whole_layers=same_file)
    usual = _usual_tolerance(baseline, tested, expected, found)
    judge = _Judge(usual if tolerance is None else tolerance, tolerance is not None, is_real)
    same_format = baseline.model.format == tested.model.format
    outputs, aligned = _compare_outputs(expected, found, judge, same_format)

    # An equalized tensor holds other values on purpose, which its readers make up for.
    plain = {p: x for p, x in found.inner.items() if not any(map(is_equalized, p.names))}
    known = {name for point in expected.inner for name in point.names}
    pairing = Pairing(expected.inner, found.inner if any(map(is_equalized, known)) else plain)
    pairing.by_name(usual, keep_layout=same_format)
    if not same_file and all(row.verdict in (Verdict.EQUAL, Verdict.NOISE) for row in outputs):
        # While the outputs agree, tensors that are far apart are different things.
        pairing.by_values(usual, 3 * usual)
    elif not same_file:
        pairing.by_values(usual, inf)
        inputs = {point.name: point for point in expected.survey.inputs}
        pairing.by_place(
            {p: inputs[origins[p.name]] for p in found.survey.inputs if p.name in origins}
        )

    pairs = {point: pairing.pairs[point] for point in found.inner if point in pairing.pairs}
    truths = {p: pair.layout.apply(expected.inner[pair.baseline]) for p, pair in pairs.items()}
    alone = tested.run_each_from(tested_feeds, truths)
    layers = list(_compare_layers(pairs, expected, found, alone, judge))
    paired = {point for row in layers + outputs for point in (row.point, row.baseline)}
    unpaired = _unpaired(expected, paired), _unpaired(found, paired)
    tokens = compare_tokens((baseline, tested), (expected.outputs, found.outputs), is_real)
    values = {point.name: value for point, value in expected.outputs.items()}
    return Comparison(
        judge.tolerance, layers, outputs, unpaired, (values, values | aligned), tokens
    )


def _compare_layers(
    pairs: Mapping[Point, Pair],
    expected: Observed,
    found: Observed,
    alone: Mapping[Point, Array],
    judge: _Judge,
) -> Iterator[ComparedPair]:
    """Judge each pair. `alone` has what each layer gives from the baseline's tensors."""
    saturated: set[Point] = set()
    for point, (other, layout, paired_by) in pairs.items():
        truth = layout.apply(expected.inner[other])
        total = judge.measure(truth, found.inner[point], point)
        reads, work, is_whole = point.since(pairs)
        draws = not found.survey.random.isdisjoint(work) if is_whole else point.is_random
        is_repeatable = point in alone and not draws
        own = judge.measure(truth, alone[point], point) if is_repeatable else None
        allowance = judge.allowance(other, point)
        # A tensor that cannot hold the true values cannot hand them to its readers either.
        verdict = _verdict(total, None if reads & saturated else own, allowance)
        if point.is_random and verdict is Verdict.INHERITED:
            verdict = Verdict.RANDOM
        shapes = expected.inner[other].shape, truth.shape
        sources, tolerance = _main_first(work), allowance.tolerance
        row = ComparedPair(point, other, paired_by, sources, shapes, total, own, verdict, tolerance)
        if verdict is Verdict.DAMAGE:
            row.saturation = saturation(truth, point.encoding)
        if row.saturation > tolerance / 2:
            saturated.add(point)
        yield row


def _unpaired(side: Observed, paired: set[Point]) -> list[str]:
    return list(dict.fromkeys(p.name for p in (*side.inner, *side.outputs) if p not in paired))


def _usual_tolerance(baseline: Side, tested: Side, expected: Observed, found: Observed) -> float:
    """Return the error that the sides' dtypes explain, which is least if they round alike."""
    ours, theirs = found.survey, expected.survey
    options = replace(tested.options, half_precision=False)
    same_weights = ours.narrow_weights == theirs.narrow_weights
    dtypes = ours.narrow_weights | theirs.narrow_weights
    if same_weights:  # An engine may quantize the inputs of integer weights, but not of others.
        dtypes = {name for name in dtypes if "float" not in name}
    dtypes |= ours.narrow_tensors | theirs.narrow_tensors
    same_dtypes = same_weights and ours.narrow_tensors == theirs.narrow_tensors
    if same_dtypes and baseline.options == options and not baseline.engine:
        dtypes.clear()
    if tested.options.bfloat16:
        dtypes.add("bfloat16")
    if tested.options.half_precision or tested.options.int16:  # They lose about as much.
        dtypes.add("float16")
    return tolerance_of(dtypes)


def _verdict(total: Difference, own: Difference | None, allowance: Allowance) -> Verdict:
    if own and not allowance.covers(own):
        return Verdict.DAMAGE
    if not allowance.covers(total):
        return Verdict.INHERITED
    return Verdict.NOISE if total.max_error else Verdict.EQUAL


def _main_first(work: dict[Source, int]) -> list[Source]:
    return sorted(work, key=work.__getitem__, reverse=True)


def _compare_outputs(
    expected: Observed, found: Observed, judge: _Judge, same_format: bool
) -> tuple[list[ComparedPair], dict[str, Array]]:
    """Return a row for each pair, and the tested side's values as the baseline would give them."""
    rows, aligned = [], {}
    for point, (other, paired_by) in pair_outputs(expected.outputs, found.outputs).items():
        truth, value = expected.outputs[other], found.outputs[point]
        shapes = truth.shape, value.shape
        is_laid_out = same_format and truth.shape == value.shape
        if not is_laid_out and are_numbers(truth, value) and (best := best_layout(truth, value)):
            aligned[other.name] = best[1].undo(value, truth.shape)
            truth = best[1].apply(truth)
        elif truth.shape == value.shape:
            aligned[other.name] = value
        total = judge.measure(truth, value, point)
        verdict = Verdict.NOISE if total.max_error else Verdict.EQUAL
        allowance = judge.allowance(other, point)
        if not allowance.covers(total, every_channel=True):
            verdict = Verdict.RANDOM if point.is_random and other.is_random else Verdict.DAMAGE
        rows.append(
            ComparedPair(
                point,
                other,
                paired_by,
                _main_first(point.work),
                shapes,
                total,
                None,
                verdict,
                allowance.tolerance,
            )
        )
    if not rows and (expected.outputs or found.outputs):
        left, right = (
            ", ".join(f"'{point.name}' {list(value.shape)}" for point, value in side.items())
            for side in (expected.outputs, found.outputs)
        )
        raise InputError(
            f"the models have no output in common: one gives {left}, the other {right}"
        )
    return rows, aligned
