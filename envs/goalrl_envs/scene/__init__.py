"""A scene is a goal-conditioned environment that is made from a MuJoCo model file.

It is built by a pipeline with one folder for each stage:
    1. `load` reads the model's files, within limits, into a `mujoco.MjSpec`.
    2. `inspect` finds what the model holds: its arm, gripper, end effector and objects.
    3. `calibrate` fills in each of the `settings` that the user left open.
    4. `tasks` has one file for each task, with its starts, goals and scripted expert. Calibration
        asks the tasks where their starts and goals lie.
    5. `environment` runs episodes from complete settings, with the parts in `runtime`.
        Those in `vision` draw the images of a scene with cameras.
    6. `prove` checks before training that it can be solved, and cures or names what is wrong.

The end effector, which is the point of the robot that does the work, is called the tool in the
settings and in the code.
"""
