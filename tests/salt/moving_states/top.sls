base:
  lb1: [readers]
  web1: [readers]
