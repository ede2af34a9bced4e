# Online EWC: a penalty weighted by the old tasks' Fisher information.
format: 2
method:
  class_path: OnlineEWC
