# What `chipmark health` runs: a short checked load on each device's units, memory and host link.
run: [computation-FP16, main_memory-bandwidth, interconnect-h2d]
cases:
  main_memory-bandwidth: {seconds: 0.1}
  interconnect-h2d: {seconds: 0.1}
