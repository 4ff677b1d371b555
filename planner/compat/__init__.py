"""nuplan-devkit's command lines and result files, as a translation onto the ordinary commands."""
