"""From narrated video to trained, scored video-language models."""
