# Six minutes a case, for faults that only heat or time brings out.
settings: {seconds: 360, check_every: step}
