"""Restate earlier costs at today's list prices, so that the list neither makes nor hides a rise."""

import math
from collections.abc import Mapping

from nofluke.model.metrics import Measurements, Moments
from nofluke.model.usage import ListPrices
from nofluke.stats.means import rounded


def repriced(table: Measurements, then: ListPrices, now: ListPrices) -> Measurements:
    """`table`, with each case's cost scaled by what the list did to the price of its tokens."""
    if "cost_usd" not in table or all(now.get(model, was) == was for model, was in then.items()):
        return table
    costs = {}
    for case, cost in table["cost_usd"].items():
        given, output = (_mean(table.get(m, {}), case) for m in ("input_tokens", "output_tokens"))
        if (factor := _factor(given, output, then, now)) is not None:
            costs[case] = _scaled(cost, factor)
    return table | {"cost_usd": costs}


def _mean(tokens: Mapping[str, Moments], case: str) -> float:
    return tokens[case].mean if case in tokens else 1.0


def _factor(given: float, output: float, then: ListPrices, now: ListPrices) -> float | None:
    """It is not stored which model had the tokens, or how many were cached, so the reading that
    rose most counts. No factor restates the cost of a model that was free and is not now."""
    factors = []
    for model, was in then.items():
        price = now.get(model, was)
        for old, new in ((was.input, price.input), (was.cached_input, price.cached_input)):
            before, after = given * old + output * was.output, given * new + output * price.output
            if after and not before:
                return None
            factors.append(after / before if before else 1.0)
    return max(factors)


def _scaled(cost: Moments, factor: float) -> Moments:
    log_mean = cost.log_mean + math.log(factor) if factor and cost.log_mean is not None else None
    return rounded(
        Moments(cost.trials, cost.mean * factor, cost.sd * factor, log_mean, cost.log_sd)
    )
