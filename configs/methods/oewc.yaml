# Online EWC: a penalty weighted by the old tasks' Fisher information.
format: 1
method:
  class_path: OnlineEWC
