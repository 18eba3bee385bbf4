# Each option's default is written once, in its dataclass; `gpusep run --cfg job` prints them.
# The files in scene/, speech/ and method/ are presets on top of those.
defaults:
  - run_options
  - _self_
  - scene: room
  - speech: demo
  - method: multistage
  - experiment@_global_: null
