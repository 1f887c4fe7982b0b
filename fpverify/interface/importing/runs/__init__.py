"""Running a user's module as its user does: in evaluation mode, without gradients. These modules need torch.

`state` sets that run up, undoes whatever it changes, and finds what one call leaves for the next. `watching` follows
the Python code of a call, to find randomness and to tell whether an export took the same path. `comparing` holds the
module's logits against ours. `live` keeps a module for replays. `lines` tells the user's code from that of libraries.
"""
