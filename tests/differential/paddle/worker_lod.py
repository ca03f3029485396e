"""Shares the attribute `lod` of a direct call among the inputs that read one."""


def lengths_by_slot(attributes, slots):
    lengths = attributes.pop("lod", ())
    count = len(lengths) // max(len(slots), 1)
    return {slot: lengths[i * count : (i + 1) * count] for i, slot in enumerate(slots)}


def fitting(lengths, array):
    """A tensor of a list that has other rows than the first has a sequence for each."""
    if not lengths or array is None:
        return None
    return lengths if sum(lengths) == len(array) else [1] * len(array)
