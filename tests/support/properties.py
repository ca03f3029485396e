"""Hypothesis settings under which every run draws the same examples."""

from hypothesis import HealthCheck, Phase, settings


def seeded_examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
