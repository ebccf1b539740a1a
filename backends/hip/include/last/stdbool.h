// bool, true and false are keywords of C++.
