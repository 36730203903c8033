"""Finds the web in the camera's view and checks the signal, ahead of any search for defects.

`monitor` divides the scan lines into sections, each with its lanes, gaps and corrections:

1. `probes` samples each arriving scan line, and finds those that repeat an earlier one.
2. `learning` splits the `profiles` of a block into `segments`, and derives the `layout` from those.
3. `checks` compares every scan line with the `model` of that layout, and stops at anything else.
4. `edges`, `changes` and `gain` then look ahead, because a defect ends and a new condition lasts.
5. `focus` compares the web's texture with that at the start of the piece.

A short piece in which `pieces` finds no sign of a fault skips these steps.

A detector reads each lane through `correction`, and reports the sections' `gaps`.
"""
