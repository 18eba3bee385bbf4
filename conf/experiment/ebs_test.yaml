# @package _global_
# Their test phase, on the other talkers. training=FOLDER takes p from an ebs_train run;
# without it, p is the paper's.
defaults:
  - override /scene: anechoic

speech:
  split: test
metrics: [sdr, pesq]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      scene.sources: 2,3,4
      method: ebs,ebs_refined,fdica,vica,fastica,jade,sobi
