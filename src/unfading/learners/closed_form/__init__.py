"""The methods that keep sums of features, and take no gradient steps."""
