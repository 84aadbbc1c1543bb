"""Stand in for the outside services that a suite's code calls. Start reading at `stand_ins.open_stand_ins`."""
