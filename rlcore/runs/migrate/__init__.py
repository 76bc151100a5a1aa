"""Opens what earlier releases of rlcore stored, with the meaning that it had then.

A run or study keeps the format number that it was made with. It is upgraded in memory each time it is opened, since its
folder may be read-only.

- `configs` has the table of the defaults that have changed. To change a default, raise `FORMAT` and add the old value
  there.
- `folders` supplies the facts that earlier formats did not record, or recorded elsewhere.
- `adoption` is the only part that writes. It runs before rlcore first changes a folder of an earlier format.
"""

FORMAT = 3
"""The version of the run folders and studies that this release writes."""
