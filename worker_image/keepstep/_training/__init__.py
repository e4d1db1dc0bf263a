"""The library behind `keepstep.init`. Nothing in here is public."""
