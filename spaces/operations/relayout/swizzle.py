"""Where each element of a staged tile lies in shared memory, so that no access has a bank conflict.

Every element takes one 32-bit word. The lanes of one access differ in five bits of their elements'
positions, and those bits are not the same when the tile is written as when it is read. The bank is
the XOR of the two sets of bits, so it takes 32 different values both times.
"""

from collections.abc import Sequence

BANK_BITS = 5


def lane_bits(walk_order: Sequence[int], vector_width: int) -> list[int]:
    """`walk_order` lists the bits of a position, from the one that changes fastest."""
    return list(walk_order[vector_width.bit_length() - 1 :][:BANK_BITS])


def slot_expression(position: str, bits: int, written: Sequence[int], read: Sequence[int]) -> str:
    """A bijection of `bits` bits, as C. It is linear: slot(a ^ b) is slot(a) ^ slot(b)."""
    order = [*written, *(bit for bit in range(bits) if bit not in written)]
    moves = [(bit, place) for place, bit in enumerate(order)]
    free_banks = [place for place, bit in enumerate(written) if bit not in read]
    # The two differ in length only on a subgroup so narrow that the tile has under 32 vectors.
    moves += zip((bit for bit in read if bit not in written), free_banks, strict=False)
    masks: dict[int, int] = {}
    for bit, place in moves:
        masks[place - bit] = masks.get(place - bit, 0) | 1 << bit
    parts = [
        f"((({position}) & {mask:#x}) {'<<' if shift >= 0 else '>>'} {abs(shift)})"
        for shift, mask in masks.items()
    ]
    return f"({' ^ '.join(parts)})"
