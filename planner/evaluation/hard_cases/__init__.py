"""Cases of interPlan's kinds (Hallgarten et al., 2024), placed by rule on any dataset's maps."""
