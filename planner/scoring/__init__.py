"""The official nuPlan metrics of a simulated scenario, and their aggregation."""
