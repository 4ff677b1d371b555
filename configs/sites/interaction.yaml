# @package _global_
data:
  name: interaction
scenario_filter:
  # DR_USA_Intersection_MA and DR_DEU_Roundabout_OF are left out, to test unseen roads.
  map_names:
    - DR_CHN_Merging_ZS
    - DR_CHN_Roundabout_LN
    - DR_DEU_Merging_MT
    - DR_USA_Intersection_EP0
    - DR_USA_Intersection_EP1
    - DR_USA_Intersection_GL
    - DR_USA_Roundabout_EP
    - DR_USA_Roundabout_FT
    - DR_USA_Roundabout_SR
