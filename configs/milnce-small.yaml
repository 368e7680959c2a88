base: milnce
about: The same as milnce, which is already small
