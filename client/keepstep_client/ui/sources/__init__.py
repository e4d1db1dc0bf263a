"""Where the page's facts come from. A source is a generator, which a feed runs while it is read."""
