"""OpenVINO, where it is installed, for networks of plain layers on the CPU."""
