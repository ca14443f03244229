#!/bin/sh
# ViZDoom runs this in place of its engine; engine.py prepares the working directory.
# The engine writes files to its working directory, and the library has no setting for that.
for argument; do
    [ "$previous" = -config ] && directory=${argument%/*}
    [ "$previous" = +viz_instance_id ] && instance=$argument
    previous=$argument
done
cd "$directory" || exit
echo "$$ $instance" 2> /dev/null > process || exit  # for the cleanup script
read -r engine < executable
unset DISPLAY WAYLAND_DISPLAY  # or a crash would open a dialog box
# A session of its own keeps the terminal's Ctrl-C from ending the engine in mid-step.
command -v setsid > /dev/null && exec setsid "$engine" "$@"
exec "$engine" "$@"
