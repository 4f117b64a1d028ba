"""The hidden model behind GibbsPosteriorSFT: measures on a shift joined to a loss, fitted and queried."""
