"""How much of a large matrix is converted at a time, so that no whole copy of it is made."""

PIECE_ELEMENTS = 2**20


def rows_a_piece(width: int) -> int:
    return max(1, PIECE_ELEMENTS // width)
