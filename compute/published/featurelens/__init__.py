"""The results of FeatureLens (github.com/ArchitSharma21/FeatureLens, MIT)."""
