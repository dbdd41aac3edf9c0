"""Config + event -> jobs, each with its reason. Pure: accelci.steps gathers the facts."""
