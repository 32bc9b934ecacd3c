"""The pass over Inductor's graphs.

For each product, `region` finds the nodes that can join it, `translate` writes them as an epilogue, `estimate` or
`race` says whether that beats Inductor, and `rewrite` puts the generic operator in their place.
`rounding` says which 16-bit values an epilogue rounds. Before all that, `joint` sees to it that no value whose last
bits matter is computed by two kernels.
"""
