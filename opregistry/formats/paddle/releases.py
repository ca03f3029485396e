"""What differs between Paddle's releases. A lowering asks for a named behaviour, and never for a version."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, cast

from opregistry.errors import UnsupportedError

# A release's name stands for all its patches. "1.8" covers all of Paddle 1, "2.6" covers 2.5 too,
# "3.0b" is the betas of 3.0, and "3" is the newest release.
Era: TypeAlias = Literal["1.8", "2.0", "2.1", "2.2", "2.3", "2.4", "2.6", "3.0b", "3.0", "3.1", "3.2", "3"]


@dataclass(frozen=True)
class Behaviour:
    """The defaults are those of Paddle 1.8."""

    # Shapes and indices
    checks_fed_sizes: bool = False
    # Without them, a single number has the shape [1], except from the operators that are listed next.
    has_0d_tensors: bool = False
    operators_giving_0d: tuple[str, ...] = (
        *("squeeze", "squeeze2", "arg_max", "arg_min", "mode", "kthvalue", "gather_nd"),
    )
    flat_argmax_keeps_rank: bool = True
    lu_status_may_be_0d: bool = False
    counting_nms_sets_lod: bool = True
    takes_negative_indices: bool = False

    # Arithmetic
    promotes_dtypes: bool = False
    # These put the operand of higher rank first. The rule for mod is also that for floor division.
    mod_swaps_operands: bool = True
    pow_swaps_operands: bool = True
    comparison_swaps_operands: bool = True
    integer_mod_has_sign_of_divisor: bool = False
    floor_division_rounds_down: bool = False
    sum_widens_int32: bool = False
    scattered_integer_mean_rounds_down: bool = False
    round_ties: Literal["even", "away"] = "even"
    matrix_rank_is_int64: bool = False
    trace_calls_its_axes_dim: bool = True
    trace_heeds_order_of_axes: bool = False

    # Slices with a negative step
    backward_slice_has_python_bounds: bool = False
    backward_slice_can_miss_first_element: bool = False
    slice_before_start_reads_stray_memory: bool = False
    backward_slice_counts_from_end: bool = True

    # Layers
    leaky_relu_takes_larger_line: bool = True
    mish_has_lower_threshold: bool = True
    hardshrink_keeps_threshold: bool = False
    inclusive_average_divides_by_kernel: bool = True
    resize_multiplies_in_float64: bool = False
    line_resize_of_bytes_drops_fractions: bool = False
    pixel_centres_in_float64: Literal["all", "none", "rows of images"] = "all"
    resize_centres_lone_pixel_outside_images: bool = False
    nearest_voxel_is_rounded_before_bounds: bool = False
    pos_weight_applies_to_signed_logit: bool = False
    quantisation_always_reads_qmax: bool = False
    yolo_map_is_square: bool = True
    nms_pads_result: bool = True
    proposals_fill_empty_images: bool = False

    # Gradients, whose names must say so: see `_Undecided`.
    leaky_relu_gradient_at_0_is_1: bool = False
    ties_share_gradient: bool = False
    clip_bounds_get_gradient: bool = False
    gather_overwrites_gradient: bool = True
    scattered_rows_keep_gradient: bool = True
    ignored_label_has_gradient: bool = True


# What each release changed from the one before it.
_CHANGES: dict[Era, dict[str, Any]] = {
    "1.8": {},
    "2.0": {
        "checks_fed_sizes": True,
        "flat_argmax_keeps_rank": False,
        "mod_swaps_operands": False,
        "integer_mod_has_sign_of_divisor": True,
        "round_ties": "away",
        "trace_calls_its_axes_dim": False,
        "leaky_relu_takes_larger_line": False,
        "inclusive_average_divides_by_kernel": False,
        "yolo_map_is_square": False,
        "proposals_fill_empty_images": True,
        "leaky_relu_gradient_at_0_is_1": True,
        "ignored_label_has_gradient": False,
    },
    "2.1": {"comparison_swaps_operands": False, "scattered_rows_keep_gradient": False},
    "2.2": {
        "slice_before_start_reads_stray_memory": True,
        "backward_slice_counts_from_end": False,
        "mish_has_lower_threshold": False,
    },
    "2.3": {
        "slice_before_start_reads_stray_memory": False,
        "sum_widens_int32": True,
        "backward_slice_can_miss_first_element": True,
    },
    "2.4": {
        "counting_nms_sets_lod": False,
        "nms_pads_result": False,
    },
    "2.6": {
        "has_0d_tensors": True,
        "pixel_centres_in_float64": "none",
        "flat_argmax_keeps_rank": True,
        "pow_swaps_operands": False,
        "floor_division_rounds_down": True,
        "gather_overwrites_gradient": False,
    },
    "3.0b": {
        "lu_status_may_be_0d": True,
        "promotes_dtypes": True,
        "pos_weight_applies_to_signed_logit": True,
        "quantisation_always_reads_qmax": True,
    },
    "3.0": {
        "takes_negative_indices": True,
        "backward_slice_has_python_bounds": True,
        "backward_slice_can_miss_first_element": False,
    },
    "3.1": {
        "round_ties": "even",
        "matrix_rank_is_int64": True,
        "trace_heeds_order_of_axes": True,
        "hardshrink_keeps_threshold": True,
        "ties_share_gradient": True,
        "clip_bounds_get_gradient": True,
    },
    "3.2": {"nearest_voxel_is_rounded_before_bounds": True},
    "3": {
        "scattered_integer_mean_rounds_down": True,
        "resize_multiplies_in_float64": True,
        "line_resize_of_bytes_drops_fractions": True,
        "pixel_centres_in_float64": "rows of images",
        "resize_centres_lone_pixel_outside_images": True,
    },
}


def _accumulated() -> dict[Era, Behaviour]:
    releases, latest = {}, Behaviour()
    for era, changes in _CHANGES.items():
        releases[era] = latest = replace(latest, **changes)
    return releases


# From the oldest to the newest.
RELEASES = _accumulated()


class Undecided(UnsupportedError):
    """The file may be of several releases, which give different results."""


class _Undecided:
    """The behaviour of a file that any of several releases may have written: what they all agree on."""

    def __init__(self, eras: tuple[Era, ...]) -> None:
        self._eras = eras

    def __getattr__(self, name: str) -> Any:
        values = [getattr(RELEASES[era], name) for era in self._eras]
        # A saved model has no gradients of its own, so those are the newest release's.
        if len(set(values)) > 1 and "gradient" not in name:
            raise Undecided(
                f"the file does not tell which Paddle wrote it, and the result depends on that ({name}); "
                f"give one of {', '.join(self._eras)} as era= or --era"
            )
        return values[-1]


def behaviour_of(era: Era | tuple[Era, ...]) -> Behaviour:
    """Of several releases, asking for a behaviour in which they differ is an error."""
    eras = (era,) if isinstance(era, str) else era
    return RELEASES[eras[0]] if len(eras) == 1 else cast(Behaviour, _Undecided(eras))
