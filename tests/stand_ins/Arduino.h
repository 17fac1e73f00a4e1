/* The few declarations of Arduino's core that the example uses. */
struct SerialPort {
    void begin(unsigned long baud);
    void print(const char *text);
    void println(int value);
};
extern SerialPort Serial;
unsigned long micros(void);
void setup(void);
void loop(void);
