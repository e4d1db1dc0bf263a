"""`keepstep ui`: a read-only page on loopback.

`sources` keep up with the cluster and the runs, `documents` make JSON of that, and static/ draws it.
"""
