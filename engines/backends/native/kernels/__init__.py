"""The Numba kernels. Each takes a `Task` first, and does the items from `task[FIRST]` up to `task[LAST]`.

A row's arithmetic never depends on the other rows, nor on how the items are shared out. That is what makes a seed
give the same text under any load, so keep every sum in an order that the row alone decides.
"""
