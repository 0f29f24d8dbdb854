# Every default case, for as long as a steady figure takes: about 40 s on one H100.
settings: {}
