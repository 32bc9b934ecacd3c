"""From a Python function to epilogue text, in two steps.

Running the function on `Value`s records its calls on a *tape*, which gives them no meaning and is cheap enough for
every call. *Replaying* a tape for arguments of known types and shapes gives text, and happens once for each layout.
"""
