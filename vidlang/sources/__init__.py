"""Reading input: folders, manifests, subtitles and data sets. `listing.read_source` is the way in."""
