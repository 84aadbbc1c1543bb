"""Make attempts in other processes, on this machine or on a Ray cluster.

The *driver* is the process that schedules the attempts and writes the run file. Each *worker* loads the suite for
itself, makes the attempts that it is sent, and sends the results back.
"""
