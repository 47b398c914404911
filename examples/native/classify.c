/* Classifies a digit with the exported example model, without Python:

       graphir export examples/digits/model.onnx -o build/digits.o
       cc -Ibuild examples/native/classify.c build/digits.o -o build/classify
       build/classify
*/

#include <stdio.h>

#include "digits.h"

static const char *const drawing[8] = {
    "..####..",
    "....##..",
    "....#...",
    "..#####.",
    "..###...",
    "...#....",
    "..##....",
    "..#.....",
};

static unsigned char arena[DIGITS_ARENA_BYTES];

int main(void) {
    float picture[DIGITS_INPUT0_SIZE], scores[DIGITS_OUTPUT0_SIZE];
    for (int at = 0; at < DIGITS_INPUT0_SIZE; at++)
        picture[at] = drawing[at / 8][at % 8] == '#';

    if (digits_run(arena, picture, scores) != 0)
        return 1;

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_SIZE; digit++)
        if (scores[digit] > scores[best])
            best = digit;
    printf("%d\n", best);
    return 0;
}
