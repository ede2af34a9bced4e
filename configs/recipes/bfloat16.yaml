# The protocol as it is, in cheaper arithmetic where the hardware has it.
format: 2
bfloat16: true
