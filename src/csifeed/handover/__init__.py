"""What leaves csifeed: report files, decoded arrays, and the folder for a modem team."""
