"""The 5G NR codebooks at ranks 1 to 4, from TS 38.214 and TS 38.212 (v19.4.0).

Both describe a precoder by oversampled DFT beams. Type I names one beam for the band, and for each
subband the phase between the two polarisations. Enhanced Type II combines a few beams and a few
delays, and sends the amplitude and phase of the strongest pairs of them.
"""
