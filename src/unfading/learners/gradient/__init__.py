"""The methods that train a network, and what they share."""
